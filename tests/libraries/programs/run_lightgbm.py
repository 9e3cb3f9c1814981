from harness import answer, finish, pick

# isort: split
import lightgbm
import numpy as np

x = np.random.default_rng(0).standard_normal((80, 3))
y = x[:, 0] > x[:, 1]
params = {"objective": "binary", "verbose": -1, "device_type": pick("cuda", "cpu")}

answer("train", lightgbm.train(params, lightgbm.Dataset(x, y, params=params), 3).predict(x))
answer("cv", lightgbm.cv(params, lightgbm.Dataset(x, y), 2, nfold=2, stratified=False))
booster = lightgbm.Booster(params, lightgbm.Dataset(x, y))
booster.update()
answer("booster", booster.predict(x))
assert params["device_type"] == pick("cuda", "cpu")
model = lightgbm.LGBMClassifier(n_estimators=3, verbose=-1, device=pick("gpu", "cpu"), gpu_device_id=0)
answer("scikit-learn", model.fit(x, y).predict_proba(x))
finish("lightgbm")
