"""Any Optax optimiser, with a learning rate that may change at every step."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from canter.core.errors import CanterError, suggestion
from canter.core.types import Array
from canter.optim.kfac import kfac
from canter.optim.soap import soap

Factory = Callable[..., optax.GradientTransformation]


def factories() -> dict[str, Factory]:
    """Every optimiser that a config can name. A name can reach nothing else, so a stranger's config is safe."""
    found = {
        name: function
        for module in (optax.contrib, optax)
        for name, function in vars(module).items()
        if inspect.isfunction(function)
        and "learning_rate" in function.__code__.co_varnames[: function.__code__.co_argcount]
    }
    whole = {name: function for name, function in found.items() if not name.startswith("scale_by")}
    return whole | {"soap": soap, "kfac": kfac}


class Optimizer(NamedTuple):
    factory: str | Factory
    kwargs: Mapping[str, Any]
    max_grad_norm: Array | None
    weight_decay: Array | None = None

    @property
    def needs_curvature(self) -> bool:
        return self.factory == "kfac"

    def _transformation(self, learning_rate: Array) -> optax.GradientTransformation:
        factory = factories()[self.factory] if isinstance(self.factory, str) else self.factory
        return factory(learning_rate=learning_rate, **self.kwargs)

    def check(self) -> None:
        """Refuse an unknown name or keyword, and optimisers that need more than gradients."""
        if isinstance(self.factory, str) and self.factory not in factories():
            hint = suggestion(self.factory, factories()) or "Use soap, adam, adamw, rmsprop or another of Optax's."
            raise CanterError(f"Unknown optimiser '{self.factory}'. {hint}")
        try:
            jax.eval_shape(
                lambda weights: self.step(weights, weights, self.init(weights), jnp.ones(()), weights),
                [jnp.ones((2, 2))],
            )
        except (TypeError, ValueError) as error:
            raise CanterError(
                f"agent.optimizer cannot run with agent.optimizer_kwargs={dict(self.kwargs)}: {error}"
            ) from error

    def init(self, weights: Any) -> Any:
        return self._transformation(1.0).init(weights)

    def step(
        self, weights: Any, gradients: Any, state: Any, learning_rate: Array, curvature: Any = None
    ) -> tuple[Any, Any, Array]:
        """The new weights and state, and the gradients' norm before clipping."""
        norm = optax.tree.norm(gradients)
        if self.max_grad_norm is not None:
            gradients = optax.tree.scale(jnp.minimum(1.0, self.max_grad_norm / (norm + 1e-6)), gradients)
        if self.weight_decay is not None:
            gradients = optax.tree.add_scale(gradients, self.weight_decay, weights)
        extra = {"curvature": curvature} if self.needs_curvature else {}
        updates, state = self._transformation(learning_rate).update(gradients, state, weights, **extra)
        return optax.apply_updates(weights, updates), state, norm
