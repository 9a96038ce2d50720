"""MLflow's own server, as `mlflow server` sets it up.

In MLflow 3.18 that command needs SQLAlchemy 2, while the `sweep` extra needs 1.4. The server itself takes either.
"""

import os
import sys
from pathlib import Path

import uvicorn
from mlflow.server import constants

os.environ |= {
    constants.BACKEND_STORE_URI_ENV_VAR: "sqlite:///server.db",
    constants.ARTIFACT_ROOT_ENV_VAR: "mlflow-artifacts:/",
    constants.ARTIFACTS_DESTINATION_ENV_VAR: str(Path("artifacts").absolute()),
    constants.SERVE_ARTIFACTS_ENV_VAR: "true",
}
uvicorn.run("mlflow.server.fastapi_app:app", host="127.0.0.1", port=int(sys.argv[1]), log_level="warning")
