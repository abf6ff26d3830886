site_name: skysift
site_description: Tell the stars, galaxies and quasars in a sky survey apart.
theme:
  name: readthedocs
  highlightjs: false
hooks:
  - scripts/reference_pages.py
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_source: false
            show_root_heading: true
            show_root_full_path: false
            show_bases: false
            members_order: source
markdown_extensions:
  - tables
  - toc:
      permalink: true
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Tutorial: index.md
  - How to:
      - Classify: classify.md
      - Select a sample: select.md
      - Choose telescope targets: targets.md
      - Explain and compare: explain.md
      - Work in a notebook: notebooks.md
      - Publish a catalogue: publishing.md
      - Photometric redshifts: redshifts.md
      - Measure clustering: clustering.md
      - Train on your own survey: own-survey.md
      - Match: match.md
      - Find X-ray counterparts: counterparts.md
      - Label: label.md
      - Validate: validate.md
      - Report: report.md
      - Run the studies: studies.md
      - Measure the frame's spin: spin.md
      - Use dust maps: dust.md
      - Fetch: fetch.md
      - Run a project: projects.md
      - Work at scale: large.md
  - Methods:
      - The papers' methods: methods.md
      - The papers' figures: papers.md
      - skysift's models and priors: models.md
      - Speed: benchmarks.md
      - Limits: limits.md
  - Reference:
      - Commands: reference/commands.md
      - Python: reference/python.md
      - Recipe keys: reference/recipes.md
      - Model cards: reference/cards.md
      - Flags and quantities: reference/columns.md
      - File formats: tables.md
