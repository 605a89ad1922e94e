# docker build -t syftnode .
# docker run -d --name node -p 8765:8765 -v syftnode:/state syftnode --name HOST_THAT_CLIENTS_USE
# docker exec node syftnode link --state /state           (the owner's link)
# docker exec node syftnode invite ada --state /state
FROM python:3.11-slim

ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
WORKDIR /src

# For the workers' sandbox.
RUN apt-get update && apt-get install --yes --no-install-recommends libseccomp2 && rm -rf /var/lib/apt/lists/*

# The CPU build of torch, from pip's own sources or else from PyTorch's, in a layer that outlasts changes to the code.
COPY constraints.txt ./
RUN pip install --no-deps "$(grep '^torch==' constraints.txt)+cpu" 2>/dev/null \
    || pip install --no-deps --constraint constraints.txt --index-url https://download.pytorch.org/whl/cpu torch

COPY pyproject.toml README.md LICENSE ./
COPY syftnode syftnode
RUN pip install --constraint constraints.txt '.[zstd,stats,sql,images,dicom,nifti,dp]'

RUN useradd --uid 10001 --create-home syftnode && install -d -m 0700 -o syftnode -g syftnode /state /links
USER 10001
WORKDIR /home/syftnode
VOLUME /state
EXPOSE 8765

HEALTHCHECK --interval=30s --timeout=10s --start-period=60s CMD ["syftnode", "health", "--state", "/state"]
ENTRYPOINT ["syftnode", "serve", "--host", "0.0.0.0", "--state", "/state"]
