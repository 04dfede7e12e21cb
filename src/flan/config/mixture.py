from flan.config.section import Section


class MixtureConfig(Section):
    pass
