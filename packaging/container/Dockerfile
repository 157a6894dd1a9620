# This image has not been built: no container engine was at hand. Its entry script is tested.
#
#   docker build -f packaging/container/Dockerfile -t ringkeeper .

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release && strip target/release/ringkeeper \
    && packaging/notices "$(uname -m)-unknown-linux-gnu" >THIRD-PARTY-NOTICES

FROM debian:bookworm-slim
# Kerberos is loaded only if it is configured. Existing health checks call nc, and a backup to S3 needs the CAs.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libgssapi-krb5-2 netcat-openbsd \
    && rm -rf /var/lib/apt/lists/*
# The ids and paths are those of ZooKeeper's image, so that its volumes fit.
RUN groupadd --gid 1000 zookeeper \
    && useradd --uid 1000 --gid zookeeper --no-create-home zookeeper \
    && install -d -o zookeeper -g zookeeper /conf /data /datalog /logs
COPY --from=build /source/target/release/ringkeeper /usr/local/bin/
COPY --from=build /source/LICENSE /source/THIRD-PARTY-NOTICES /usr/local/share/doc/ringkeeper/
COPY packaging/bin/zk*.sh /usr/local/bin/
COPY packaging/container/entrypoint /docker-entrypoint.sh
ENV ZOOCFGDIR=/conf
VOLUME /data /datalog /logs
EXPOSE 2181 2888 3888 8080
ENTRYPOINT ["/docker-entrypoint.sh"]
CMD ["zkServer.sh", "start-foreground"]
