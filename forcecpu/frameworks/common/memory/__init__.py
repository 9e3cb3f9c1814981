"""`--memory`: the part of the measurement that is the same for both frameworks."""
