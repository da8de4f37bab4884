"""Ships the top-level configs inside the package. All else is in pyproject.toml."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithConfigs(build_py):
    """Copies configs/ to d2_orient/configs/ in the build."""

    def run(self) -> None:
        """Build as usual, then add the configs."""
        super().run()
        self.copy_tree("configs", str(Path(self.build_lib, "d2_orient", "configs")))


setup(cmdclass={"build_py": BuildWithConfigs})
