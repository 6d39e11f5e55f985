import pytest
import torch

from lit_saferl.utils.precision import tensor_cores

PRODUCTS = torch.backends.cuda.matmul


@pytest.fixture(autouse=True)
def restore_precision():
    yield
    PRODUCTS.fp32_precision = "none"


@pytest.mark.parametrize(
    ("enabled", "chosen", "within"), [(True, "none", "tf32"), (False, "none", "none"), (True, "ieee", "ieee")]
)
def test_tf32_is_on_only_within_it_and_only_if_the_user_has_not_chosen(enabled, chosen, within):
    PRODUCTS.fp32_precision = chosen
    with pytest.raises(KeyError, match=within), tensor_cores(enabled):
        raise KeyError(PRODUCTS.fp32_precision)
    assert PRODUCTS.fp32_precision == chosen
    assert torch.get_float32_matmul_precision() == "highest"
