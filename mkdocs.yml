site_name: fastml
theme: readthedocs
nav:
  - index.md
  - first-model.md
  - switching.md
  - perceptron-and-delta-rule.md
  - sgd.md
  - mlp.md
  - kernel-svm.md
  - large-data.md
  - linear-svm.md
  - theory.md
  - search.md
  - warnings.md
  - running.md
  - dask.md
  - saving.md
  - differences.md
  - api.md
  - benchmarks.md
  - cores.md
  - architecture.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            # Parameter sections are added to the docstrings at import.
            force_inspection: true
            docstring_style: numpy
            docstring_options: {warn_unknown_params: false}
            inherited_members: [fit, partial_fit, predict, predict_proba, decision_function]
            show_root_heading: true
            show_source: false
            show_bases: false
            heading_level: 3
