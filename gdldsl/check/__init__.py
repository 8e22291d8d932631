"""The checker. It treats a module as a black box, and shares no mathematics with the compiler."""
