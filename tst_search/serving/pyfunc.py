"""Export of a model directory as an MLflow `pyfunc` model: code and safetensors, with no pickle."""

import os
import shutil
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

# MLflow reads these when it is imported. Without them it contacts outside hosts.
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_MODEL_CATALOG_URI="")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")

import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.pyfunc import save_model
from mlflow.pyfunc.model import PythonModel, PythonModelContext
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

from tst_search.errors import UserError
from tst_search.modeling.model_files import DESCRIPTION_FILE, list_generator_files
from tst_search.modeling.serialization import (
    check_code_trust,
    read_description,
    read_max_line_tokens,
)
from tst_search.serving.rewriter import Rewriter
from tst_search.storage.atomic_io import write_json
from tst_search.storage.backends import LocalStorage

# The package itself is copied into the model: on a package index, its name may be another project.
_REQUIREMENTS = ["mlflow", "torch", "transformers", "sacrebleu", "safetensors", "numpy", "regex"]
_REQUIREMENTS += ["filelock", "pyyaml"]
_SUBPACKAGES = ["serving", "trainables", "modeling", "corpus", "storage"]
_SUBPACKAGES += ["training", "evaluation", "fingerprints"]  # imported through the editor
_MODEL_SCRIPT = """\
from mlflow.models import set_model

from tst_search.serving.pyfunc import Served

set_model(Served())
"""


class Served(PythonModel):
    """The MLflow model. Every logged model imports this class by its path."""

    def load_context(self, context: PythonModelContext) -> None:
        """Load the model from the artifact `best` of `context`."""
        self._rewriters = {True: _load_rewriter(context, rerank=True)}

    def predict(
        self,
        context: PythonModelContext,
        model_input: pd.DataFrame,
        params: dict[str, Any] | None = None,
    ) -> list[str]:
        """Return the rewrite of each row of `model_input`.

        Args:
            context: MLflow's context, with the model's artifacts.
            model_input: The columns `text` and `to`, the target style.
            params: `{"rerank": False}` disables reranking.

        Raises:
            MlflowException: If a style is unknown. The server responds with status 400.
        """
        rerank = (params or {}).get("rerank", True)
        if rerank not in self._rewriters:
            self._rewriters[rerank] = _load_rewriter(context, rerank=rerank)
        # An empty cell of a CSV file arrives as a missing value.
        texts, styles = (model_input[column].fillna("").tolist() for column in ("text", "to"))
        try:
            rewrites = {
                style: self._rewriters[rerank].transfer(
                    [text for text, to in zip(texts, styles, strict=True) if to == style], to=style
                )
                for style in dict.fromkeys(styles)
            }
            return [next(rewrites[style]) for style in styles]
        except UserError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None


def _load_rewriter(context: PythonModelContext, *, rerank: bool) -> Rewriter:
    trust_code = (context.model_config or {}).get("trust_code") is True
    return Rewriter(context.artifacts["best"], rerank=rerank, trust_code=trust_code, device="cpu")


def save_pyfunc(best: Path, target: Path, *, trust_code: bool = False) -> None:
    """Save a trained model as an MLflow `pyfunc` model.

    Args:
        best: The model directory, such as `DIR/best`.
        target: The output directory, which must be new or empty.
        trust_code: Whether to import a `module:Class` generator. MLflow loads the model while
            saving it. The value is stored in `model_config`, and also applies to serving.

    Raises:
        UserError: If the model is damaged, or needs `trust_code`.
    """
    description = read_description(best)
    check_code_trust(description, trust_code=trust_code)
    styles = description["styles"]
    with TemporaryDirectory(prefix="tst-search-") as temporary:
        temp_directory = Path(temporary)
        (temp_directory / "best").mkdir()
        # Without the rewrites of the user's test set.
        for name in (DESCRIPTION_FILE, *list_generator_files(LocalStorage(best.parent), best.name)):
            shutil.copyfile(best / name, temp_directory / "best" / name)
        # For an older model it is estimated from the test rewrites, which are not copied.
        description["max_line_tokens"] = read_max_line_tokens(best, description)
        write_json(temp_directory / "best" / "model.json", description)
        (temp_directory / "served.py").write_text(_MODEL_SCRIPT)
        save_model(
            str(target),
            python_model=str(temp_directory / "served.py"),
            artifacts={"best": str(temp_directory / "best")},
            code_paths=[str(_copy_package(temp_directory / "tst_search"))],
            signature=ModelSignature(
                Schema([ColSpec("string", "text"), ColSpec("string", "to")]),
                Schema([ColSpec("string")]),
                ParamSchema([ParamSpec("rerank", "boolean", True)]),
            ),
            input_example=pd.DataFrame({"text": ["The food wasn't good."], "to": styles[-1:]}),
            # A local label, as in 2.13.0+cpu, is on no public index.
            pip_requirements=[
                f"{name}=={version(name).partition('+')[0]}" for name in _REQUIREMENTS
            ],
            model_config={"trust_code": trust_code},
            metadata={"styles": styles},
            # Otherwise MLflow copies the uv project of the working directory.
            uv_project_path=temp_directory,
        )


def _copy_package(target: Path) -> Path:
    """Copy the modules that serving needs to `target`, in the wheel's layout, and return it."""
    for name in _SUBPACKAGES:
        source = str(files(f"tst_search.{name}"))
        shutil.copytree(source, target / name, ignore=shutil.ignore_patterns("__pycache__"))
    for module in Path(__file__).parents[1].glob("*.py"):
        shutil.copy(module, target)
    return target
