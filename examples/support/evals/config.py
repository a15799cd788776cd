import sparring

config = sparring.Config(target="support.agent:reply")
