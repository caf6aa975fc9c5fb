"""`mx.image`: reading, resizing and augmenting images."""

from gluonnx.image import detection, image
from gluonnx.image import detection as det
from gluonnx.image.detection import *  # noqa: F403
from gluonnx.image.image import *  # noqa: F403

__all__ = ["det", "detection", "image"]
__all__ += detection.__all__
__all__ += image.__all__
