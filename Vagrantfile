# The lab VM: stepwire, Prometheus and Grafana, with netem. docs/monitoring.md lists these settings.
Vagrant.configure("2") do |config|
  config.vm.box = ENV.fetch("STEPWIRE_BOX", "cloud-image/debian-13")
  config.vm.box_url = ENV["STEPWIRE_BOX_URL"] if ENV["STEPWIRE_BOX_URL"]
  config.vm.hostname = "stepwire"

  # Grafana, the live page and Prometheus, on the host's loopback only.
  [3000, 9464, 9465].each do |port|
    config.vm.network "forwarded_port", guest: port, host: port, host_ip: "127.0.0.1"
  end

  %w[libvirt virtualbox].each do |name|
    config.vm.provider name do |provider|
      provider.cpus = Integer(ENV.fetch("STEPWIRE_CPUS", "4"))
      provider.memory = Integer(ENV.fetch("STEPWIRE_MEMORY", "8192"))
    end
  end

  # rsync works with both providers, and keeps the checkout's symbolic links.
  config.vm.synced_folder ".", "/vagrant", disabled: true
  config.vm.synced_folder ".", "/opt/stepwire", type: "rsync",
    rsync__args: ["--archive", "--delete"], rsync__exclude: [".git/", ".venv/", "runs/"]
  # Forwarded ports arrive on the guest's own address, not on its loopback.
  config.vm.provision "shell", inline: "/opt/stepwire/scripts/provision --user vagrant --listen 0.0.0.0"
end
