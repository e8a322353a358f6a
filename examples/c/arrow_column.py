"""pyarrow's side of arrow_column.c: python arrow_column.py build/libarrow_column_module.so"""

import ctypes
import os
import sys

import numpy as np
import pyarrow as pa

library = ctypes.CDLL(os.path.abspath(sys.argv[1]))
library.sw_last_error.restype = ctypes.c_char_p

# Room for a struct ArrowSchema and a struct ArrowArray.
schema, array = (ctypes.c_int64 * 9)(), (ctypes.c_int64 * 10)()
addresses = ctypes.addressof(array), ctypes.addressof(schema)

if library.export_images(schema, array):
    sys.exit(library.sw_last_error().decode())
images = pa.Array._import_from_c(*addresses)
print(images.type.extension_name, images[1].as_py())

mean = ctypes.c_double()
pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(24).reshape(2, 3, 4))._export_to_c(*addresses)
if library.import_mean(schema, array, ctypes.byref(mean)):
    sys.exit(library.sw_last_error().decode())
print("mean", mean.value)
