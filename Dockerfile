# The official Rust image has the C++ compiler, make and perl that librdkafka and OpenSSL are built with, and MIT Kerberos.
FROM rust:1.95-trixie AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin evenkeel

# glibc of the same Debian release, libgcc and the public certificate authorities; no shell.
FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /source/target/release/evenkeel /usr/local/bin/evenkeel
# Loaded only for a Kerberos login.
COPY --from=build /usr/lib/*/libgssapi_krb5.so.2 /usr/lib/*/libkrb5.so.3 /usr/lib/*/libkrb5support.so.0 \
    /usr/lib/*/libk5crypto.so.3 /usr/lib/*/libcom_err.so.2 /usr/lib/*/libkeyutils.so.1 /usr/lib/
COPY --from=build /usr/share/doc/libkrb5-3/copyright /usr/share/doc/libkrb5-3/
COPY --from=build /usr/share/doc/libcom-err2/copyright /usr/share/doc/libcom-err2/
COPY --from=build /usr/share/doc/libkeyutils1/copyright /usr/share/doc/libkeyutils1/
COPY LICENSE /usr/share/doc/evenkeel/LICENSE
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/evenkeel"]
