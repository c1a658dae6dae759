site_name: retape
use_directory_urls: false  # so that site/index.html works without a server
hooks: [tools/reference.py]

theme:
  name: readthedocs
  navigation_depth: 2

validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

nav:
  - Using retape:
      - index.md
      - pytorch.md
      - gradients.md
      - science.md
      - graphs.md
      - cuda.md
      - precision.md
      - data.md
      - vision.md
      - distributed.md
      - performance.md
      - limits.md
  - Extending retape:
      - plugins.md
      - architecture.md
  - API reference:  # the hook adds a page for each module
      - reference.md
