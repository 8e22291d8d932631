"""The limits in docs/language.md. Input past one is refused before any costly work."""

SPEC_CHARACTERS = 100_000
SPEC_TOKENS = 10_000
NESTING = 50  # brackets and operators within one expression
SETS = 8  # sets within sets
STATEMENTS = 500
NAME_LENGTH = 64
LIST_ITEMS = 200_000  # in all lists and ranges together
NUMBER = 1e15
DEPTH = 64
LAYERS = 1_000
CONTENTS = 256  # fields side by side in one stage
WIDTH = 16_384
CHANNELS = 1_000_000
PARAMETERS = 200_000_000
SHOWN_ERRORS = 20

AXES = 4  # labels and grids under one field
TENSOR_RANK = 4
SPACE_DIMENSIONS = 16
FIELD_NUMBERS = 2**24  # numbers in one row of a field or a state
MOVED_ELEMENTS = 20_000  # labels under a move, other than a plain `permute`; cells in a table
WINDOW_CELLS = 4_096
COARSENING = 4_096  # the product of a field's factors
TURN_ORDER = 360
APPROXIMATE_ORDER = 32
MATRIX_GROUP_POINTS = 2_000  # images of a space's axes under its moves
TIED_ENTRIES = 2**24  # entries of one weight-sharing table
DENSE_BLOCK = 1_024  # unknowns in one null-space problem
CONTINUOUS_BLOCK = 4_096  # the same under a continuous group, which splits it into blocks
DEGREE = 4
COMPONENTS = 256  # of a learned tensor
NEAREST = 1_024
FILTER_DEGREE = 64
ITERATIONS = 10_000
FREE_INDICES = 8  # of one map in closed form, which has a term for each partition of them
AVERAGED_ORDER = 3_000
