from harness import answer, finish, pick

# isort: split
import numpy as np
import xgboost

x = np.random.default_rng(0).standard_normal((80, 3))
y = x[:, 0] > x[:, 1]
data = xgboost.DMatrix(x, y)

for params in ({"device": "cuda:1"}, [("tree_method", "gpu_hist"), ("gpu_id", 0)]):
    booster = xgboost.train(pick(params, {}), data, 3)
    answer(str(params), booster.predict(data))
booster.set_param("device", pick("cuda", "cpu"))
answer("moved", booster.inplace_predict(x))
for options in ({"device": "cuda"}, {"tree_method": "gpu_hist", "predictor": "gpu_predictor"}):
    answer(str(options), xgboost.XGBClassifier(n_estimators=3, **pick(options, {})).fit(x, y).predict_proba(x))
finish("xgboost")
