"""paddle.inference: configs and predictors."""
