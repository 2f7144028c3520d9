# The S3 server that the tests start on loopback, and the peer that judges what is in it.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - rclone=1.73.3
  - seaweedfs=4.18
