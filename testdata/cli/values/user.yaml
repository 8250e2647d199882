apiVersion: cli.kyverno.io/v1alpha1
kind: UserInfo
clusterRoles: [janitor]
userInfo:
  username: cleaner
