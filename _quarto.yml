# nbs/_quarto.yml links here, so paths are relative to nbs/.
project:
  type: website
  render: ["**/*.ipynb", "**/*.md"]

format:
  html:
    theme: cosmo
    toc: true
    toc-expand: 2
    tbl-colwidths: false
    html-math-method: mathml # needs no network

website:
  search: true
  page-navigation: true
  sidebar:
    style: docked
    collapse-level: 1
    contents:
      - text: Tour
        href: index.ipynb
      - docs/install.md
      - tutorial.ipynb
      - docs/study.md
      - docs/own_graph.md
      - docs/quantities.md
      - docs/relations.md
      - docs/time.md
      - docs/predict.md
      - docs/large_graphs.md
      - docs/datasets.md
      - docs/word_graphs.md
      - docs/features.md
      - docs/models.md
      - docs/grids.md
      - docs/clusters.md
      - docs/statistics.md
      - docs/report.md
      - docs/homophily.md
      - docs/reproduction.md
      - docs/findings.md
      - docs/speed.md
      - docs/glossary.md
      - docs/reference.md
      - docs/limits.md
      - section: For papermill
        contents: [run_grid.ipynb, build_dataset.ipynb, paper_figures.ipynb, homophily_study.ipynb]
      - section: Source
        contents:
          - api.ipynb
          - { section: Core, contents: "core/*" }
          - { section: Files, contents: "io/*" }
          - { section: Data, contents: "data/*" }
          - { section: Embeddings, contents: "embeddings/*" }
          - { section: Models, contents: "models/*.ipynb" }
          - { section: Operators, contents: "models/operators/*" }
          - { section: Networks, contents: "models/networks/*" }
          - { section: Neighbour summaries, contents: "models/summaries/*" }
          - { section: Trees, contents: "models/trees/*" }
          - { section: Linear models, contents: "models/linear/*" }
          - { section: Propagation, contents: "models/propagation/*" }
          - { section: Training, contents: "training/*" }
          - { section: Grid, contents: "grid/*" }
          - { section: Study, contents: "study/*" }
          - { section: Predictor, contents: "predictor/*" }
          - { section: Homophily, contents: "homophily/*" }
          - { section: Statistics, contents: "stats/*" }
          - { section: Report, contents: "report/*" }
          - { section: Maji et al., contents: "papers/maji/*" }
          - { section: Tri-Hom study, contents: "papers/trihom/*" }
          - { section: Workflows, contents: "workflows/*" }
          - { section: Command, contents: "cli/*" }

metadata-files: [nbdev.yml]
