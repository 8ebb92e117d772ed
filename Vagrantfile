# The lab VM: stepwire, Prometheus and Grafana, with netem. docs/lab-vm.md lists these settings.
built_box = File.expand_path(".vagrant/stepwire.box", __dir__)
named_box = ENV["STEPWIRE_BOX"] || ENV["STEPWIRE_BOX_URL"]
# /dev/kvm can be there on a processor without virtualisation, where a KVM guest never boots.
has_kvm = File.exist?("/dev/kvm") && File.read("/proc/cpuinfo").match?(/^flags\s*:.*\b(vmx|svm)\b/)

Vagrant.configure("2") do |config|
  config.vm.box = ENV.fetch("STEPWIRE_BOX", "stepwire-debian")
  config.vm.box_url = named_box ? ENV["STEPWIRE_BOX_URL"] : "file://#{built_box}"
  config.vm.box_check_update = false
  config.vm.hostname = "stepwire"
  config.vm.boot_timeout = 900 # software emulation is slow

  config.trigger.before :up do |trigger|
    trigger.name = "Find or build the base box"
    trigger.ruby do |_env, machine|
      next if named_box || machine.provider_name != :libvirt || machine.box || File.exist?(built_box)
      system([File.expand_path("scripts/build-box", __dir__), "build-box"]) or abort
    end
  end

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

  config.vm.provider "libvirt" do |libvirt|
    libvirt.driver = driver = ENV.fetch("STEPWIRE_DRIVER") { has_kvm ? "kvm" : "qemu" }
    if driver == "kvm"
      libvirt.cpu_mode = "host-passthrough"
    else
      # NumPy needs SSE4.2, which QEMU's default processor lacks, and crashes in QEMU 7.2's emulation of AVX2.
      libvirt.cpu_mode = "custom"
      libvirt.cpu_model = "Nehalem"
    end
    libvirt.graphics_type = "none"
  end

  # scripts/build-box makes a box for libvirt only.
  config.vm.provider "virtualbox" do |_virtualbox, override|
    override.vm.box, override.vm.box_url = "cloud-image/debian-13", [] unless named_box
  end

  # rsync works with both providers, and keeps the checkout's symbolic links.
  config.vm.synced_folder ".", "/vagrant", disabled: true
  config.vm.synced_folder ".", "/opt/stepwire", type: "rsync", rsync__args: ["--archive", "--delete"],
    rsync__exclude: ["/.git/", "/.venv/", "/runs/", "/build/", "*.egg-info/", "*.so", "__pycache__/", ".*_cache/"]
  indexes = ENV.slice("STEPWIRE_TORCH", "STEPWIRE_TORCH_INDEX", "PIP_INDEX_URL", "PIP_TRUSTED_HOST")
  # Forwarded ports arrive on the guest's own address, not on its loopback.
  config.vm.provision "shell", inline: "/opt/stepwire/scripts/provision --user vagrant --listen 0.0.0.0", env: indexes
  # Every boot copies the checkout in, and a newer checkout may need other packages.
  config.vm.provision "shell", run: "always", env: indexes,
    inline: "/opt/stepwire/scripts/setup --user vagrant && systemctl try-restart stepwire-monitor"
end
