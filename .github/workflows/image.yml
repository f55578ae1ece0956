name: Image

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: docker build -t bids-petquant .
      - name: Check the size
        run: test "$(docker image inspect -f '{{.Size}}' bids-petquant)" -lt 1500000000

      - name: Run the demo under Docker, offline and read-only, as an unknown user
        run: |
          install -d -m 777 "$RUNNER_TEMP/docker"
          docker run --rm --network none --read-only --user 12345:12345 \
            -e NUMBA_DEBUG_CACHE=1 -e PYTHONUNBUFFERED=1 \
            -v "$RUNNER_TEMP/docker:/out" --entrypoint bids-petquant-demo bids-petquant /out/demo \
            >"$RUNNER_TEMP/demo.log"
          grep -v '^\[cache\]' "$RUNNER_TEMP/demo.log"
          if grep 'data saved' "$RUNNER_TEMP/demo.log"; then exit 1; fi
      - name: Use the atlas in the image
        run: |
          docker run --rm --network none --read-only --user 12345:12345 \
            -v "$RUNNER_TEMP/docker/demo/bids:/data:ro" -v "$RUNNER_TEMP/docker:/out" \
            bids-petquant /data /out/atlas participant --participant-label 01

      - name: Install Apptainer
        run: |
          sudo add-apt-repository -y ppa:apptainer/ppa
          sudo apt-get install -y apptainer
      - run: apptainer build bids-petquant.sif docker-daemon:bids-petquant:latest
      - name: Run the demo under Apptainer
        run: |
          mkdir "$RUNNER_TEMP/apptainer"
          apptainer exec --cleanenv --no-home -B "$RUNNER_TEMP/apptainer:/out" bids-petquant.sif \
            bids-petquant-demo /out/demo
          apptainer run --cleanenv bids-petquant.sif --version

      - name: Keep the tested image for the release
        if: github.ref_type == 'tag'
        run: |
          test "$(docker run --rm bids-petquant --version)" = "bids-petquant ${GITHUB_REF_NAME#v}"
          docker save -o image.tar bids-petquant
      - uses: actions/upload-artifact@v4
        if: github.ref_type == 'tag'
        with:
          name: image
          path: |
            image.tar
            bids-petquant.sif
          retention-days: 1

  tests:
    if: github.ref_type == 'tag'
    uses: ./.github/workflows/tests.yml

  publish:
    if: github.ref_type == 'tag'
    needs: [image, tests]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - run: pipx run build
      - uses: actions/download-artifact@v4
        with:
          name: image
      - name: Push the image to the repository's container registry
        run: |
          docker load -i image.tar
          docker login ghcr.io -u "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for tag in "${GITHUB_REF_NAME#v}" latest; do
            docker tag bids-petquant "ghcr.io/${GITHUB_REPOSITORY,,}:$tag"
            docker push "ghcr.io/${GITHUB_REPOSITORY,,}:$tag"
          done
      - name: Attach the package and the .sif to a release
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/* bids-petquant.sif
