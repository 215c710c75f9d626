from tests.decode.conftest import transformers

__all__ = ["transformers"]
