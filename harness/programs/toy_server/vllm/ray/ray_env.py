RAY_NON_CARRY_OVER_ENV_VARS = set()


def get_env_vars_to_copy():
    return set()
