"""Stop, with the reason, on a platform for which TensorFlow has no wheel."""

import platform
import sys
import sysconfig

REMEDY = "Use Colab instead, as the README describes."


def get_unsupported_reason(system: str) -> str:
    """Return why pmlfit can't be installed on `system`, or an empty string if it can."""
    if system == "darwin x86_64":
        return (
            "TensorFlow has no wheel for Intel Macs. On Apple silicon, use an arm64 Python. "
            + REMEDY
        )
    if system == "win-arm64":
        return "TensorFlow has no wheel for Windows on ARM. " + REMEDY
    return ""


def get_platform() -> str:
    if sys.platform == "darwin":
        return "darwin " + platform.machine()  # a universal build's platform tag omits it
    return sysconfig.get_platform()


if __name__ == "__main__":
    sys.exit(get_unsupported_reason(get_platform()) or 0)
