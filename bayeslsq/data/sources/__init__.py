"""Open files, frames and Dask collections, and read their used columns unchanged."""
