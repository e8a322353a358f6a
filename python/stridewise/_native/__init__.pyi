from .batch import *
from .bundle import *
from .column import *
from .expr import *
from .files import *
from .loader import *
from .reduce import *
from .shape import *
from .source import *
from .tensor import *
from .train import *
from .writing import *

__version__: str

class FormatError(ValueError): ...

def _run_command(arguments: list[str]) -> int: ...
