"""Loaders of very many columns."""

import numpy as np
import pyarrow as pa

import stridewise as sw


def test_a_mix_of_thousands_of_columns_gives_each_in_its_widest_dtype():
    """Work that grew with the square of the columns would be 50 million steps here."""
    names = [f"c{number}" for number in range(5000)]
    narrow, wide = (pa.table([np.ones(2, dtype)] * len(names), names) for dtype in ("i2", "i4"))
    fields = {name: sw.Field() for name in names}
    [batch] = sw.Loader(sw.Mix({"a": narrow, "b": wide}), fields, batch_size=4)
    assert list(batch) == names
    assert {(str(values.dtype), values.shape) for values in batch.values()} == {("int32", (4,))}
