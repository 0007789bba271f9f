from thetahat.clients.cli import main

main()
