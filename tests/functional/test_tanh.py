import torch

from lit_saferl.functional.tanh import FEW, tanh


def test_it_matches_torch_up_to_the_second_derivative_that_trust_regions_need():
    def derivatives(function):
        values = torch.linspace(-20, 20, FEW).requires_grad_()
        outputs = function(values)
        [first] = torch.autograd.grad(outputs.sum(), values, create_graph=True)
        return torch.stack([outputs, first, *torch.autograd.grad(first.sum(), values)])

    assert torch.allclose(derivatives(tanh), derivatives(torch.tanh), rtol=0, atol=1e-6)
