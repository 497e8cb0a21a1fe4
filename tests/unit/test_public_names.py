import pytest

import tst_search


@pytest.mark.parametrize("name", tst_search.__all__)
def test_each_public_name_loads_and_is_documented(name):
    assert getattr(tst_search, name).__doc__
