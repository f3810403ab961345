"""Reads Parquet files."""

import pyarrow as pa
lazy import pyarrow.parquet as pq

from openworld.datasets.io.decompression import InputFile, check_decompression_ratio
from openworld.datasets.readers.dataframe import convert_arrow_table
from openworld.datasets.tabular.text_table import TextTable
from openworld.errors import OpenWorldError


def read_parquet(file: InputFile) -> TextTable:
    """Read the Parquet `file` as a text table, after checking its uncompressed size."""
    try:
        parquet = pq.ParquetFile(pa.BufferReader(file.content))
        metadata = parquet.metadata
        uncompressed_bytes = sum(metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups))
        check_decompression_ratio(
            file.label, len(file.content), max(uncompressed_bytes, 4 * metadata.num_rows * metadata.num_columns)
        )
        return convert_arrow_table(file.label, parquet.read(use_threads=False))
    except (pa.ArrowException, OSError, ValueError) as error:
        raise OpenWorldError(f"{file.label} cannot be read as Parquet: {error}") from None
