from ..numpy_backend import compile_program as compile_program
