"""Goes between scikit-learn's estimators and ours."""
