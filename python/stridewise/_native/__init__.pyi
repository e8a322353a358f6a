from .batch import *
from .bundle import *
from .column import *
from .files import *
from .reduce import *
from .shape import *
from .tensor import *
from .train import *

__version__: str

class FormatError(ValueError): ...

def _run_command(arguments: list[str]) -> int: ...
