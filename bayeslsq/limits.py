"""The stated limits on size. Each is checked before the memory is taken."""

from bayeslsq.errors import LimitError

MAX_COLUMNS = 1_000_000
# The reduction holds min(rows, columns) x columns numbers, and takes the cube of the smaller side.
MAX_FACTOR_CELLS = 100_000_000
MAX_PRODUCTS = 1_000_000  # of terms, in multiplying out a formula
# Past these two, rows are read in chunks: the used cells of files, and the design that a formula makes.
MAX_FILE_CELLS = 25_000_000
MAX_HELD_CELLS = 125_000_000
MAX_DENSE_CELLS = 500_000_000  # of a sparse X, which is made dense
CHUNK_CELLS = 4_000_000
MAX_COV_ROWS = 20_000
MAX_FOLDS = 1_000
MAX_CROSS_VALIDATION_ROWS = 50_000_000  # for rows read in chunks
MAX_CHAINS = 1_000
MAX_TUNE = 1_000_000  # warm-up iterations per chain
MAX_PATH_ALPHAS = 1_000
MAX_STUDY_REPEATS = 1_000_000
MAX_PLOT_TERMS = 100  # that `terms` may select in the plot of a prior path or a sampling study
MAX_DRAW_CELLS = 500_000_000
MAX_GROUP_CELLS = 250_000_000


def format_gigabytes(cells: float) -> str:
    """The size of that many float64 numbers."""
    return f"{cells * 8 / 1e9:,.1f} GB"


def compute_chunk_row_count(columns: int) -> int:
    """How many rows to work on at a time. Fewer than there are columns would reduce nothing."""
    return max(CHUNK_CELLS // max(columns, 1), min(2 * columns, MAX_FACTOR_CELLS // max(columns, 1)))


def check_design(rows: int, columns: int, cause: str = "Use fewer columns.") -> None:
    """Refuse a design that is too wide to reduce."""
    if columns > MAX_COLUMNS or min(rows, columns) * columns > MAX_FACTOR_CELLS:
        raise LimitError(
            f"The design has {columns:,} columns for {rows:,} rows. The limit is {MAX_COLUMNS:,} columns, "
            f"and {MAX_FACTOR_CELLS:,} for min(rows, columns) x columns. {cause}"
        )


def check_cells(what: str, cells: int, limit: int, remedy: str) -> None:
    """Refuse an array of more than `limit` numbers."""
    if cells > limit:
        raise LimitError(
            f"{what} would take {format_gigabytes(cells)}; the limit is {format_gigabytes(limit)}. {remedy}"
        )
