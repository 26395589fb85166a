site_name: sparseharmonic
theme: readthedocs

nav:
  - index.md
  - tutorial.md
  - Recipes:
      - embedding.md
      - tables.md
      - graphs.md
      - page.md
      - sheets.md
      - numbers.md
      - guide.md
      - tags.md
      - language-model.md
      - finding.md
      - measuring.md
      - predicting.md
      - frameworks.md
      - simulating.md
      - solver.md
      - spectral.md
      - notebooks.md
  - Reference:
      - command-line.md
      - api.md
      - choosing.md
      - files.md
      - project-format.md
  - How it works:
      - model.md
      - guarantee.md
      - performance.md
      - papers.md
      - architecture.md

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            docstring_style: numpy
            show_source: false
            show_bases: false
            merge_init_into_class: true
            members_order: source
            docstring_section_style: list
            docstring_options:
              warn_unknown_params: false
              warn_missing_types: false

validation:
  anchors: warn
