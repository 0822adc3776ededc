"""What `zero_grad` does, for modules and optimizers alike."""

from collections.abc import Iterable

from sorus import Tensor


def clear_gradients(params: Iterable[Tensor], set_to_none: bool) -> None:
    for param in params:
        if set_to_none:
            param.grad = None
        elif (grad := param.grad) is not None:
            if grad.requires_grad:
                param.grad = grad = grad.detach()
            grad.zero_()
