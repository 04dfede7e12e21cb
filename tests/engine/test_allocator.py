import os
from unittest.mock import patch

from flan.engine.loading import load_model


def test_loading_bounds_the_kernel_caches_unless_the_user_has(tiny_model):
    with patch.dict(os.environ, LRU_CACHE_CAPACITY="7"):
        os.environ.pop("ONEDNN_PRIMITIVE_CACHE_CAPACITY", None)
        load_model(str(tiny_model))
        assert int(os.environ["ONEDNN_PRIMITIVE_CACHE_CAPACITY"]) < 1024
        assert os.environ["LRU_CACHE_CAPACITY"] == "7"
