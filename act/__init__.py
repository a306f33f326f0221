"""ACT: oriented vehicle detection on visible and thermal pairs, from few labels.

Importing this package loads neither torch nor an MM library. `import act.modules` registers ACT's
components in MMRotate's registries.
"""

import os
from typing import TYPE_CHECKING, Any

from act.runtime.mmcv_fallback import install_fallback
from act.version import __version__ as __version__

if TYPE_CHECKING:
    from act.api import Detector as Detector
    from act.api import Result as Result

# With OpenMP's default spin count, a step takes 40 times as long once another process needs a
# core. OpenMP reads this variable when torch is imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "30000")

install_fallback()


def __getattr__(name: str) -> Any:
    if name not in ("Detector", "Result"):
        raise AttributeError(f"module 'act' has no attribute '{name}'")
    from act import api

    return getattr(api, name)
