"""Graphs: node tables with edge lists, TU folders, graph6 and adjacency lists."""
