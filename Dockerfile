# The official Rust image has the C++ compiler, make and perl that librdkafka and OpenSSL are built with.
FROM rust:1.95-trixie AS build
WORKDIR /source
COPY . .
# The release's archive holds this binary too, so it brings its own zlib.
RUN LIBZ_SYS_STATIC=1 cargo build --release --locked --bin evenkeel

# glibc of the same Debian release, libgcc and the public certificate authorities; no shell.
FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /source/target/release/evenkeel /usr/local/bin/evenkeel
COPY LICENSE /usr/share/doc/evenkeel/LICENSE
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/evenkeel"]
