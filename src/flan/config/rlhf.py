from flan.config.section import Section


class RLHFConfig(Section):
    pass
