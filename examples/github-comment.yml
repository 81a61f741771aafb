# Copy this to .github/workflows/model-comment.yml. It posts the reports of model.yml as one comment, and updates it.
# A fork's run has a read-only token, so it cannot comment itself. This workflow can, and runs none of the fork's code.
name: model comment
on:
  workflow_run:
    workflows: [model]
    types: [completed]

permissions:
  actions: read
  pull-requests: write

concurrency: model-comment-${{ github.event.workflow_run.head_sha }}

jobs:
  comment:
    if: github.event.workflow_run.event == 'pull_request' && github.event.workflow_run.conclusion != 'cancelled'
    runs-on: ubuntu-latest
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
      RUN: ${{ github.event.workflow_run.id }}
      RUN_URL: ${{ github.event.workflow_run.html_url }}
      CONCLUSION: ${{ github.event.workflow_run.conclusion }}
      BRANCH: ${{ github.event.workflow_run.head_repository.owner.login }}:${{ github.event.workflow_run.head_branch }}
      SHA: ${{ github.event.workflow_run.head_sha }}
    steps:
      - run: |
          gh run download "$RUN" --pattern 'cnncalc-*' --dir reports || echo "The run left no report."
          {
            printf '<!-- cnncalc -->\ncnncalc at %s: [%s](%s)\n' "$SHA" "$CONCLUSION" "$RUN_URL"
            for report in reports/*/report.md; do
              if [ -s "$report" ]; then echo; head -c 30000 "$report"; fi
            done
          } > comment.md
          # The pull request's number comes from GitHub, since a fork controls the reports. An outdated run finds none.
          pulls=$(gh api -X GET "repos/$GH_REPO/pulls" -f head="$BRANCH" --jq '.[] | select(.head.sha == env.SHA).number')
          for pull in $pulls; do
            id=$(gh api "repos/$GH_REPO/issues/$pull/comments" --paginate --jq \
              '.[] | select(.user.login == "github-actions[bot]" and (.body | startswith("<!-- cnncalc -->"))).id')
            if [ -n "$id" ]; then
              gh api -X PATCH "repos/$GH_REPO/issues/comments/${id%%$'\n'*}" -F body=@comment.md --silent
            else
              gh api -X POST "repos/$GH_REPO/issues/$pull/comments" -F body=@comment.md --silent
            fi
          done
