name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yaml

  release:
    needs: test
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - name: Name the release
        run: |
          echo "VERSION=${GITHUB_REF_NAME#v}" >>"$GITHUB_ENV"
          echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"
      - name: Build the image, and check that it runs and has the tag's version
        run: |
          docker build --tag "$IMAGE:$VERSION" .
          test "$(docker run --rm "$IMAGE:$VERSION" --version)" = "evenkeel $VERSION"
      - name: Pack the binary, the chart and the manifests
        run: |
          mkdir dist
          docker cp "$(docker create "$IMAGE:$VERSION"):/usr/local/bin/evenkeel" .
          tar --create --gzip --file "dist/evenkeel-$VERSION-linux-amd64.tar.gz" evenkeel LICENSE
          sed --in-place "s|^  repository: evenkeel$|  repository: $IMAGE|" charts/evenkeel/values.yaml
          helm package charts/evenkeel --destination dist
          kubectl kustomize charts/kustomize | sed "s|image: evenkeel:|image: $IMAGE:|" >dist/evenkeel.yaml
          (cd dist && sha256sum -- * >../SHA256SUMS)
      - name: Publish
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker push "$IMAGE:$VERSION"
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/* SHA256SUMS
