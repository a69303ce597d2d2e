# Garage's own image has no shell to set it up with.
FROM dxflrs/garage:v2.2.0 AS garage

FROM busybox:1.37
COPY --from=garage /garage /bin/garage
COPY garage.toml /etc/garage.toml
COPY start /bin/start
RUN mkdir /store && chown 10001 /store
USER 10001
WORKDIR /store
ENTRYPOINT ["start"]
