"""Write a file for each feature that has none, with the results of the model before it was saved.

Existing files are never rewritten: they stand for those that users have. Run it with tests/ on the path.
"""

import json
from pathlib import Path

from saved_models import FEATURES, build_feature_model, predict_features

import bayeslsq as bl

DIRECTORY = Path(__file__).parent

if __name__ == "__main__":
    for name in FEATURES:
        if not (path := DIRECTORY / f"{name}.nc").exists():
            model = build_feature_model(name)
            idata = model.sample(random_seed=1).isel(chain=[0], draw=slice(10))
            bl.save_model(model, idata, path)
            results = {key: values.tolist() for key, values in predict_features(name, model, idata).items()}
            path.with_suffix(".json").write_text(json.dumps(results) + "\n")
