"""Reading series: arrays, tables and texts, their times, and the matrix of their graph."""
