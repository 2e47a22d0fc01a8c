name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yaml

  # Each on a runner of its own architecture, since an emulated build would take hours.
  build:
    needs: test
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
      - name: Build the image, and check that it runs and has the tag's version
        run: |
          docker build --platform "linux/$ARCH" --tag "evenkeel:$ARCH" .
          test "$(docker run --rm --read-only "evenkeel:$ARCH" --version)" = "evenkeel ${GITHUB_REF_NAME#v}"
      - name: Pack the image and the binary
        run: |
          mkdir dist images
          docker save --output "images/$ARCH.tar" "evenkeel:$ARCH"
          docker cp "$(docker create "evenkeel:$ARCH"):/usr/local/bin/evenkeel" .
          tar --create --gzip --file "dist/evenkeel-${GITHUB_REF_NAME#v}-linux-$ARCH.tar.gz" evenkeel LICENSE
      - uses: actions/upload-artifact@v4
        with:
          name: build-${{ matrix.arch }}
          path: |
            dist
            images

  # Nothing is published until every architecture is built.
  release:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          pattern: build-*
          merge-multiple: true
      - name: Name the release
        run: |
          echo "VERSION=${GITHUB_REF_NAME#v}" >>"$GITHUB_ENV"
          echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"
      - name: Pack the chart and the manifests
        run: |
          sed --in-place "s|^  repository: evenkeel$|  repository: $IMAGE|" charts/evenkeel/values.yaml
          helm package charts/evenkeel --destination dist
          kubectl kustomize charts/kustomize | sed "s|image: evenkeel:|image: $IMAGE:|" >dist/evenkeel.yaml
          (cd dist && sha256sum -- * >../SHA256SUMS)
      - name: Publish
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          parts=()
          for file in images/*.tar; do
            arch=$(basename "$file" .tar)
            docker load --input "$file"
            docker tag "evenkeel:$arch" "$IMAGE:$VERSION-$arch"
            docker push "$IMAGE:$VERSION-$arch"
            parts+=("$IMAGE:$VERSION-$arch")
          done
          docker buildx imagetools create --tag "$IMAGE:$VERSION" "${parts[@]}"
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/* SHA256SUMS
