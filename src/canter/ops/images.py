"""Image augmentation."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, Shaped


def random_shift(
    images: Shaped[Array, "batch ..."], axes: tuple[int, int], pixels: int, key: PRNGKeyArray
) -> Shaped[Array, "batch ..."]:
    """Moves each image by up to `pixels` along its two spatial `axes`, repeating the edge (Kostrikov et al., 2021)."""

    def shift(image: Array, offsets: Array) -> Array:
        for index, axis in enumerate(axes):
            image = jnp.take(image, jnp.arange(image.shape[axis]) + offsets[index], axis, mode="clip")
        return image

    return jax.vmap(shift)(images, jax.random.randint(key, (len(images), 2), -pixels, pixels + 1))
