# Copy this to .github/workflows/model.yml. Models and budgets come from [tool.cnncalc] in pyproject.toml.
name: model
on: pull_request

permissions:
  contents: read

env:
  CNNCALC: git+${{ vars.CNNCALC_REPOSITORY }}  # set this variable to the URL that you cloned cnncalc from

jobs:
  budgets:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      # The calculator needs no torch, so this installs in seconds.
      - run: pip install typer rich PyYAML && pip install --no-deps "$CNNCALC"
      - run: cnncalc check --format markdown >> "$GITHUB_STEP_SUMMARY"

  speed:
    runs-on: self-hosted  # add the label of your runner with a GPU
    # A fork's code must not run on your own machine.
    if: github.event.pull_request.head.repo.full_name == github.repository
    steps:
      - uses: actions/checkout@v4
        with: {ref: "${{ github.event.pull_request.base.sha }}", path: before}
      - uses: actions/checkout@v4
        with: {path: after}
      # A self-hosted runner keeps its workspace from job to job, but empties RUNNER_TEMP.
      - run: |
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install "$CNNCALC"
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"

      # Timed on the same runner minutes apart, so there is no stored baseline to go stale.
      # Exit 1 is let through: a pull request must be able to mend a budget that its base breaks.
      - name: Time the base
        working-directory: before
        run: cnncalc profile --device cuda --layers -o "$RUNNER_TEMP/base.json" || test $? -eq 1
      - name: Time the pull request
        working-directory: after
        shell: bash  # with pipefail
        run: cnncalc profile --baseline "$RUNNER_TEMP/base.json" --format markdown | tee -a "$GITHUB_STEP_SUMMARY"
