# The CPU flavour. See docs/getting-started/installing.md.
FROM ubuntu:24.04 AS build
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3 python3-pip
COPY . /source
RUN /source/dev install /opt/trainer

FROM ubuntu:24.04
COPY --from=build /opt/trainer /opt/trainer
ENV PATH=/opt/trainer/bin:$PATH
WORKDIR /data
ENTRYPOINT ["trainer"]
